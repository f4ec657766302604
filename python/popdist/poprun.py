"""The poprun command: Graphcore's flags, over mpirun."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import NoReturn

import abele
from abele._launch import STAGES_VARIABLE

from . import _IPUS, _REPLICAS

_WITHOUT_EFFECT = """num-ilds numa-aware process-placement offline-mode sync-type autoreport-dir
    vipu-server-host vipu-server-port vipu-server-timeout vipu-partition vipu-cluster
    vipu-allocation update-partition reset-partition remove-partition synchronise-python-venv
    synchronise-poplar-sdk distribute-ssh-keys"""
_SWITCHES = ("-h", "--help", "--version", "--verbose", "--dry-run")
_YES, _NO = ("yes", "true", "on", "1"), ("no", "false", "off", "0")
_FORWARDED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no positive whole number")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise argparse.ArgumentTypeError(f"{text!r} is neither yes nor no")
    return text.lower() in _YES


def _words(text: str) -> list[str]:
    return [word for word in text.split(",") if word]


def _indices(text: str) -> list[int]:
    return [int(word) for word in _words(text)]


def _instance_arguments(text: str) -> tuple[int, list[str]]:
    index, _, arguments = text.partition(":")
    return int(index), shlex.split(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "poprun",
        usage="poprun [options] command [arguments]",
        description="Starts the instances of a program, through mpirun.",
        epilog="Accepted without effect: --" + ", --".join(_WITHOUT_EFFECT.split()),
        allow_abbrev=False,
    )

    def add(*names: str, metavar: str = "N", **settings: object) -> None:
        parser.add_argument(*names, metavar=metavar, **settings)  # type: ignore[arg-type]

    listed = {"action": "extend", "default": []}
    add("--num-instances", type=_count, help="each reads its own data; default: one for each host")
    add("--num-replicas", type=_count, help="of all instances together; default: one for each")
    add("--stages", type=_count, default=1, help="makes each instance a pipeline of N processes")
    add("--ipus-per-replica", type=_count, help="what popdist.getNumIpusPerReplica() returns")
    add("-H", "--host", "--hosts", metavar="A,B", type=_words, help="the hosts", **listed)
    add("--host-subnet", metavar="CIDR", help="the network between them, with Open MPI")
    add("--mpirun", metavar="PATH", default="mpirun", help="the launcher")
    for kind, what in ("global", "the job"), ("local", "each instance"):
        text = f"mpirun's arguments for {what}"
        add(f"--mpi-{kind}-args", metavar="ARGS", type=shlex.split, help=text, **listed)
    add(
        "--instance-mpi-local-args",
        metavar="I:ARGS",
        type=_instance_arguments,
        action="append",
        default=[],
        help="the same for instance I",
    )
    add(
        "--only-output-from-instance",
        metavar="I,J",
        type=_indices,
        help="drops the others' standard output",
        **listed,
    )
    add("--tag-output", metavar="yes|no", type=_truth, help="puts the rank before each line")
    add("--print-topology", metavar="yes|no", type=_truth, help="prints what will run")
    add("--executable-cache-path", metavar="FOLDER", help="where compiled programs are kept")
    parser.add_argument("-v", "--verbose", action="count", help="prints mpirun's command line")
    parser.add_argument("--dry-run", action="store_true", help="only prints it")
    parser.add_argument("--version", action="version", version=f"poprun {abele.__version__}")
    for name in _WITHOUT_EFFECT.split():
        add(f"--{name}", help=argparse.SUPPRESS)
    return parser


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """poprun's options, each as one word since a value may begin with a dash, and the command."""
    own, rest = [], list(words)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        is_whole = word in _SWITCHES or "=" in word or not word.strip("-v") or not rest
        own.append(word if is_whole else f"{word}={rest.pop(0)}")
    return own, rest


def _settle(args: argparse.Namespace) -> None:
    """Fills in the defaults, and raises ValueError for numbers that do not fit together."""
    hosts = len(args.host) or 1
    args.num_instances = instances = args.num_instances or max(hosts // args.stages, 1)
    args.num_replicas = args.num_replicas or instances
    if args.num_replicas % instances:
        raise ValueError(f"{instances} instances cannot share {args.num_replicas} replicas evenly")
    if instances * args.stages % hosts:
        raise ValueError(f"{hosts} hosts cannot share {instances * args.stages} processes evenly")
    for index in *args.only_output_from_instance, *dict(args.instance_mpi_local_args):
        if not 0 <= index < instances:
            raise ValueError(f"there is no instance {index} among {instances}")


def _variables(args: argparse.Namespace) -> list[str]:
    values = {
        **{name: os.environ.get(name) for name in _FORWARDED if args.host},
        _REPLICAS: args.num_replicas,
        _IPUS: args.ipus_per_replica,
        STAGES_VARIABLE: args.stages,
        "POPART_CACHE_DIR": args.executable_cache_path,
        "POPTORCH_CACHE_DIR": args.executable_cache_path,
    }
    return [f"{name}={value}" for name, value in values.items() if value]


def _job_arguments(args: argparse.Namespace, is_open_mpi: bool) -> list[str]:
    """Ranks divide their host's cores themselves, so the launcher neither binds nor counts them."""
    words = [] if "--bind-to" in args.mpi_global_args else ["--bind-to", "none"]
    if is_open_mpi:
        words.append("--oversubscribe")
    if args.host:
        each = args.num_instances * args.stages // len(args.host)
        words += ["--host" if is_open_mpi else "-hosts", ",".join(f"{h}:{each}" for h in args.host)]
    if args.host_subnet and is_open_mpi:
        for part in "btl", "oob":
            words += ["--mca", f"{part}_tcp_if_include", args.host_subnet]
    if args.tag_output:
        words.append("--tag-output" if is_open_mpi else "-prepend-rank")
    return [*words, *args.mpi_global_args]


def _instance(args: argparse.Namespace, index: int, command: list[str]) -> list[str]:
    own = [word for i, words in args.instance_mpi_local_args if i == index for word in words]
    is_heard = index in (args.only_output_from_instance or [index])
    silencer = [] if is_heard else ["sh", "-c", 'exec "$@" >/dev/null', "sh"]
    return [*args.mpi_local_args, *own, "env", *_variables(args), *silencer, *command]


def _command_line(args: argparse.Namespace, command: list[str]) -> list[str]:
    launcher = shutil.which(args.mpirun)
    if not launcher:
        raise ValueError(f"there is no {args.mpirun}: install Open MPI or MPICH, or give --mpirun")
    if not args.host and not shutil.which(command[0]):
        raise ValueError(f"there is no command {command[0]!r}")
    version = subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
    line = [launcher, *_job_arguments(args, "HYDRA" not in version)]
    instances = [_instance(args, i, command) for i in range(args.num_instances)]
    if all(words == instances[0] for words in instances):
        return [*line, "-n", str(args.num_instances * args.stages), *instances[0]]
    for i, words in enumerate(instances):
        line += [*[":"] * (i > 0), "-n", str(args.stages), *words]
    return line


def main() -> NoReturn:
    """Replaces this process by mpirun."""
    parser = _parser()
    own, command = _split(sys.argv[1:])
    args = parser.parse_args(own)
    if not command:
        parser.error("give the command to run, such as: python train.py")
    try:
        _settle(args)
        line = _command_line(args, command)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if args.print_topology:
        print(
            f"hosts: {', '.join(args.host) or 'this one'}; instances: {args.num_instances}; "
            f"replicas: {args.num_replicas}; stages: {args.stages}",
            flush=True,
        )
    if args.verbose or args.dry_run:
        print(shlex.join(line), flush=True)
    if args.dry_run:
        sys.exit(0)
    os.execv(line[0], line)


if __name__ == "__main__":
    main()
