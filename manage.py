#!/usr/bin/env python3
from loopwatch.cli import main

if __name__ == "__main__":
    main()
