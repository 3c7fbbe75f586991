from remit.interfaces.cli.main import main

main()
