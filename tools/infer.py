"""The same as `lanseg infer`, from a clone."""

from _run import run

if __name__ == "__main__":
    run("infer")
