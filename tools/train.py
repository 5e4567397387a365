"""The same as `lanseg train`, from a clone."""

from _run import run

if __name__ == "__main__":
    run("train")
