from factorize.cli.app import main

main()
