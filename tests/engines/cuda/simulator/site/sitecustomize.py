"""Python imports this as it starts, since __main__.py has put this folder on its path."""

from tests.engines.cuda import simulator

simulator.attach()
