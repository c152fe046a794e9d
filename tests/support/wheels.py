import zipfile

NAME = "tiny-1.0-py3-none-any.whl"
REQUIREMENTS = ["--no-index", f"./{NAME}"]


def write_wheel(folder, action=0.25):
    """A package, `tiny`, that pip can install with no index."""
    files = {
        "tiny.py": f"ACTION = {action}\n",
        "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
        "tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / NAME, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return folder / NAME
