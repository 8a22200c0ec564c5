def keep_up() -> None:
    pass
