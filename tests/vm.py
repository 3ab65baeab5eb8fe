"""A VM with cgroup v2 and three NUMA nodes of 256 MiB. Like a GPU, the last has no CPUs."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import LOCAL

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t cgroup2 none /sys/fs/cgroup
mount -t devtmpfs none /dev
ip link set lo up
sh /script
poweroff -f
"""
MACHINE = """qemu-system-x86_64 -accel tcg -nodefaults -display none -serial stdio -no-reboot
-m 768 -smp 2,sockets=2 -initrd initrd"""


def console_of(script, *programs):
    """Boots, runs a shell script with these programs on its PATH, and returns what it printed."""
    root = Path("root")
    for folder in ("bin", "proc", "sys", "dev", "tmp"):
        (root / folder).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    for program in programs:
        # The image is held in the VM's memory, which has no room for debug symbols.
        subprocess.run(["strip", "-o", root / "bin" / Path(program).name, program], check=True)
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        subprocess.run(["cp", "--dereference", "--parents", *libraries, root], check=True)
    (root / "script").write_text(script)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    subprocess.run("find . | cpio -o -H newc --quiet >../initrd", shell=True, cwd=root, check=True)
    command = [*MACHINE.split(), "-kernel", next(LOCAL.glob("kernel/boot/vmlinuz-*"))]
    command += ["-append", "console=ttyS0 loglevel=1 panic=-1"]
    for node, cpus in enumerate([",cpus=0", ",cpus=1", ""]):
        command += ["-object", f"memory-backend-ram,id=ram{node},size=256M"]
        command += ["-numa", f"node,memdev=ram{node}{cpus}"]
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=240)
