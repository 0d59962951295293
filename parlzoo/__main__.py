from parlzoo.cli import main

main()
