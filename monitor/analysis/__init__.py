"""Workers take stored events through the engine of `monitor.detection`, and store what it finds."""
