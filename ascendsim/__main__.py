from ascendsim.cli import main

main()
