def expire() -> None:
    pass
