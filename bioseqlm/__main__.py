from bioseqlm.cli.main import main

main()
