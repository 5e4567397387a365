"""Maps configs/ into the package, so that an installed lanseg has its recipes. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["lanseg", "lanseg.*"]), "lanseg.configs"],
    package_dir={"lanseg.configs": "configs"},
    package_data={"": ["*.yaml", "*.html", "*.css", "*.js", "*.safetensors", "*.onnx", "py.typed"]},
)
