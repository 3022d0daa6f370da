import os


def install_driver(folder, capability, driver):
    """Writes an nvidia-smi that reports one card, and returns a PATH with it. Old drivers know no `capability`."""
    answer = (
        f"echo {capability}" if capability else "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2"
    )
    (folder / "nvidia-smi").write_text(
        "#!/bin/sh\n"
        "case $1 in\n"
        "--query-gpu=name) echo Some GPU ;;\n"
        f"--query-gpu=driver_version) echo {driver} ;;\n"
        f"--query-gpu=compute_cap) {answer} ;;\n"
        "esac\n"
    )
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"
