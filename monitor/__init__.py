"""The domain: events, detection, commands and what is stored about them."""
