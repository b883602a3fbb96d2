from glaucofed.cli.main import main

main()
