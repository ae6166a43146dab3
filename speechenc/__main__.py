from speechenc.cli.app import main

main()
