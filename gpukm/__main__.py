from gpukm.cli import main

main()
