"""The same as `lanseg export`, from a clone."""

from _run import run

if __name__ == "__main__":
    run("export")
