"""The same as `lanseg eval`, from a clone."""

from _run import run

if __name__ == "__main__":
    run("eval")
