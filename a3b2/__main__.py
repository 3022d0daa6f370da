from a3b2.cli import main

main()
