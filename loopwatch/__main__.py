from loopwatch.cli import main

main()
