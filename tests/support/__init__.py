"""What tests share: settings, a real stack, a browser and waiting."""
