"""One run, with CoOp's flags. An installed copy has the same command as `a3b2 train`."""

from a3b2.cli.train import train

if __name__ == "__main__":
    train()
