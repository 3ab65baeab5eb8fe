"""Hosts in network namespaces on one bridge, and a real Slurm over them."""

import os
import signal
import subprocess
from pathlib import Path

from harness import environment, until


def run(*command):
    subprocess.run(command, check=True)


class Hosts:
    """Host N is `nN`, with 198.18.0.N on `eth0` and 198.18.1.N on `ib0`. The tests are `ctl`."""

    def __init__(self, count, folder):
        self.names = [f"n{number}" for number in range(1, count + 1)]
        self.hosts_file = folder / "hosts"
        entries = [f"198.18.0.{name[1:]} {name}" for name in self.names]
        self.hosts_file.write_text(
            "\n".join(["127.0.0.1 localhost", "198.18.0.254 ctl", *entries, ""])
        )
        for net, interface in enumerate(["eth0", "ib0"]):
            run("ip", "link", "add", f"net{net}", "up", "type", "bridge")
            run("ip", "addr", "add", f"198.18.{net}.254/24", "dev", f"net{net}")
            for name in self.names:
                if net == 0:
                    run("ip", "netns", "add", name)
                    run("ip", "-n", name, "link", "set", "lo", "up")
                link = f"{name}-{interface}"
                run(
                    "ip",
                    "link",
                    "add",
                    link,
                    "type",
                    "veth",
                    "peer",
                    "name",
                    interface,
                    "netns",
                    name,
                )
                run("ip", "link", "set", link, "master", f"net{net}", "up")
                run(
                    "ip", "-n", name, "addr", "add", f"198.18.{net}.{name[1:]}/24", "dev", interface
                )
                run("ip", "-n", name, "link", "set", interface, "up")
        # The kernel reports a carrier up to a second after the link is up.
        until(lambda: all(self.has_carrier(name) for name in self.names))

    def has_carrier(self, name):
        return (
            subprocess.check_output(["ip", "-n", name, "-br", "link"], text=True).count(" UP ") == 2
        )

    def on(self, name):
        """The words that run a command on a host."""
        enter = [] if name == "ctl" else ["nsenter", f"--net=/run/netns/{name}"]
        script = 'hostname "$0"; mount --bind "$1" /etc/hosts; shift; exec "$@"'
        return [
            *enter,
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            script,
            name,
            str(self.hosts_file),
        ]

    def pids(self, name):
        return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", name]).split()]

    def plug(self, name, plugged):
        run("ip", "link", "set", f"{name}-eth0", *(["master", "net0"] if plugged else ["nomaster"]))

    def close(self):
        for name in self.names:
            for interface in ("eth0", "ib0"):
                run("ip", "link", "del", f"{name}-{interface}")
            run("ip", "netns", "del", name)
        for bridge in ("net0", "net1"):
            run("ip", "link", "del", bridge)


SLURM_CONF = """\
ClusterName=test
SlurmctldHost=ctl
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/ctl.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/ctl.log
SlurmdLogFile={folder}/%n.log
TmpFS={folder}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=bf_interval=1,batch_sched_delay=0
MailProg=/bin/true
MpiDefault=none
KillWait=20
ReturnToService=2
GresTypes=gpu
NodeName=n[1-2] CPUs=8 RealMemory=4000 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    """Slurm on n1 and n2, each with four GPUs that are only device files."""

    def __init__(self, folder):
        self.hosts, self.folder = Hosts(2, folder), folder
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3] Flags=nvidia_gpu_env\n")
        # No plugin uses cgroups. This only stops slurmd from probing for them.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        for gpu in range(4):
            run("mknod", folder / f"gpu{gpu}", "c", "1", "3")
        run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        self.daemons = [
            self.daemon("ctl", "munged", "-F", "-f", f"--socket={folder}/munge.sock", *files)
        ]
        until((folder / "munge.sock").exists)
        self.daemons.append(self.daemon("ctl", "slurmctld", "-D"))
        for name in self.hosts.names:
            (folder / name).mkdir()
            self.daemons.append(self.daemon(name, "slurmd", "-D", "-N", name))
        until(self.is_idle)

    def start(self, *command, host="ctl", cwd=None, output=None, **variables):
        env = environment(SLURM_CONF=self.folder / "slurm.conf", **variables)
        words = [*self.hosts.on(host), *map(str, command)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        return subprocess.Popen(words, env=env, cwd=cwd, text=True, **streams)

    def daemon(self, host, *command):
        return self.start(*command, host=host, cwd=self.folder, output=subprocess.DEVNULL)

    def ask(self, *command, **variables):
        return self.start(*command, output=subprocess.PIPE, **variables).communicate()[0].strip()

    def is_idle(self):
        return self.ask("sinfo", "-h", "-t", "idle", "-o", "%D") == "2" and not self.ask(
            "squeue", "-h"
        )

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
        for name in self.hosts.names:
            for pid in self.hosts.pids(name):
                os.kill(pid, signal.SIGKILL)
        self.hosts.close()


def log_of(pattern):
    return "".join(path.read_text(errors="replace") for path in sorted(Path().glob(pattern)))
