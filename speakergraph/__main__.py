from speakergraph.cli.app import main

main()
