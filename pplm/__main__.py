from pplm.cli import main

main(prog_name="pplm")
