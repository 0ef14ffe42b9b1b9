"""python3 -m rig.guest build: makes the guest's image while the network can still be reached."""

import argparse

from . import image

parser = argparse.ArgumentParser(prog="python3 -m rig.guest", description="Caches the guest's image.")
parser.add_argument("command", choices=["build"])
parser.parse_args()
print(image.ensure())
