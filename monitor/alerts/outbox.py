def deliver_due() -> None:
    pass
