from linrank.cli import main

main()
