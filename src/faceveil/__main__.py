from faceveil.cli.app import main

main()
