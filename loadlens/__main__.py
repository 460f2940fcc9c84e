from loadlens.cli.main import main

main(prog_name="loadlens")
