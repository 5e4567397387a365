"""The same as `lanseg check`, from a clone."""

from _run import run

if __name__ == "__main__":
    run("check")
