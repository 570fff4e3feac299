"""python -m jaxnn"""

from jaxnn.cli.main import main

main()
