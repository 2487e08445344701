import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest

from dn50_jax.hosts import PASSING_FAULT_STATUS

ROOT = Path(__file__).parents[2]
TRAINER = ["-m", "dn50_jax.main", "--distributed"]
RUN = ["--config", "hybrid", "--workdir", "gs://bucket/run"]
AWKWARD = [
    "two  spaces", "it's", '"quoted"', "$HOME", "$(HOME)", "$$", "`pwd`", "a; touch b", "a && b",
    "line\nbreak\n", "$$\n$(HOME) $1", "back\\slash\\", "*", "~", "{a,b}", "#", "!", "", "σ=50",
    "\t", "--print", "--help", "--", "--config.betas=(0.9, 0.99)",
]  # fmt: skip
STARTS = {
    "tpu.sh": ["start", "pod"],
    "gke.sh": ["start", "run", "host/image:1", "--cluster=c", "--tpu-type=v6e-16"],
    "slurm.sh": ["2", "4"],
}


def test_scripts_pass_shellcheck():
    shellcheck = Path(sysconfig.get_path("scripts"), "shellcheck")
    command = [shellcheck, "--external-sources", *ROOT.glob("launch/*.sh")]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("script", STARTS)
def test_arguments_reach_the_trainer_unchanged_whether_run_or_printed(world, script):
    hosts = 2 if script == "tpu.sh" else 1
    if script == "tpu.sh":
        world.run(script, "install", "pod")
    arguments = [*STARTS[script], "--", *RUN, *AWKWARD]
    printed, _ = world.run(script, "--print", *arguments, LANG="C.UTF-8")
    assert not world.calls("python")

    world.run(script, *arguments, LANG="C.UTF-8")
    world.trainers(hosts)
    if script == "tpu.sh":
        world.run(script, "stop", "pod")
    subprocess.run([world.bin / "bash", "-c", printed], env=world.environment, check=True)
    assert world.trainers(2 * hosts) == [[*TRAINER, *RUN, *AWKWARD]] * 2 * hosts


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("tpu.sh create pod v4-32 --spot", "=v4-32 --spot --version=tpu-ubuntu2204-base\n"),
        ("tpu.sh create pod v5litepod-16", "--version=v2-alpha-tpuv5-lite\n"),
        ("tpu.sh create pod v6e-8 --version new", "--accelerator-type=v6e-8 --version new\n"),
        ("tpu.sh install pod --zone z", "pod: --worker=all --zone z\n"),
        ("tpu.sh logs pod --worker=3", "tpu_worker.sh\\ logs --worker=3\n"),
        ("tpu.sh delete pod --zone=z", "gcloud compute tpus tpu-vm delete pod --zone=z\n"),
        ("gke.sh build host/image:1", "--tag=host/image:1 --push"),
        ("gke.sh logs run", "kubectl logs --selector=xpk.google.com/workload=run --follow"),
        ("gke.sh delete run --cluster=c", "xpk workload delete --workload=run --cluster=c\n"),
        ("slurm.sh 2 4 -- --config hat", "--nodes=2 --ntasks-per-node=4 --gpus-per-node=4"),
        ("tpu.sh --help", "tpu.sh stop NAME"),
    ],
)  # fmt: skip
def test_printing_runs_nothing(world, command, expected):
    script, *arguments = command.split()
    assert expected in world.run(script, "--print", *arguments)[0]
    assert not (world.root / "calls.jsonl").exists()


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        ("tpu.sh launch pod", "--help"),
        ("tpu.sh create pod", "create NAME TYPE"),
        ("tpu.sh create pod v9-8", "--version=RUNTIME"),
        ("tpu.sh delete My;Pod", "small letters"),
        ("tpu.sh start pod --config hat", "-- --config RECIPE"),
        ("tpu.sh start pod -- --config hat", "--workdir gs://"),
        ("gke.sh start run image -- --config=hat --workdir=runs/hat", "--workdir gs://"),
        ("gke.sh build image;ls", "NAME:TAG"),
        ("gke.sh delete --cluster=c", "delete NAME"),
        ("slurm.sh two 4 -- --config hat", "counts"),
        ("slurm.sh 1 1 --time=2 -- --config hat", "--time=3"),
        ("slurm.sh stop mine", "number"),
    ],
)
def test_a_mistake_gets_one_line_and_runs_nothing(world, command, cure):
    _, message = world.run(*command.split(), status=1)
    assert cure in message and message.count("\n") == 1
    assert not (world.root / "calls.jsonl").exists()


def test_a_missing_program_is_named(world):
    (world.bin / "xpk").unlink()
    assert "xpk is not installed" in world.run("gke.sh", "delete", "run", status=1)[1]


def test_workers_get_the_package_and_no_secrets_or_runs(world):
    world.add_files(".env", "key.json", ".git/config", ".venv/x", "runs/a/b", "configs/key.json")
    world.add_files("dn50_jax/.env", "dn50_jax/__pycache__/main.pyc", "dn50_jax/removed.py")
    world.run("tpu.sh", "install", "pod")
    (world.checkout / "dn50_jax/removed.py").unlink()
    world.run("tpu.sh", "install", "pod")

    for worker in ("worker 0", "worker 1"):
        copy = world.root / worker / "dn50/checkout"
        files = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
        assert files == {
            "pyproject.toml",
            "README.md",
            "LICENSE",
            "dn50_jax/main.py",
            "configs/hybrid.py",
        }
        assert f"{copy}[tpu,gcs]" in [call[-1] for call in world.calls("python3")]


def test_the_image_gets_the_same_files_as_workers(world):
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"]
    allowed = " ".join(rule[1:] for rule in rules if rule[0] == "!")
    assert rules[0] == "*" and rules[-2:] == ["**/.*", "**/__pycache__"]
    packing = world.run("tpu.sh", "--print", "install", "pod")[0].splitlines()[0]
    assert packing.endswith(f"__pycache__ {allowed.replace('*', 'hybrid')}")


def test_a_slice_runs_one_detached_trainer_that_stops_and_resumes(world):
    start = ["tpu.sh", "start", "pod", "--", *RUN]
    world.run("tpu.sh", "install", "pod")
    world.run(*start, OUTCOME="waits")
    world.trainers(2)
    assert "in progress" in world.run(*start, status=1)[1]
    assert "in progress" in world.run("tpu.sh", "install", "pod", status=1)[1]
    world.run("tpu.sh", "stop", "pod")
    world.run(*start)
    assert len(world.trainers(4)) == 4

    with world.start("tpu.sh", "logs", "pod") as logs:
        lines = [logs.stdout.readline().strip() for _ in range(8)]
        os.killpg(logs.pid, signal.SIGTERM)
    ended = "The trainer exited with status {}."
    # Either worker may be the process that speaks.
    assert sorted(lines) == sorted(2 * ["training", ended.format(75), "training", ended.format(0)])


def test_install_gives_the_ssh_agent_gclouds_key_once(world):
    for _ in range(2):
        world.run("tpu.sh", "install", "pod", SSH_AUTH_SOCK="stand-in")
    added = [call for call in world.calls("ssh-add") if "-T" not in call]
    assert added == [[f"{world.root}/.ssh/google_compute_engine"]]


def test_gke_restarts_a_run_that_stopped_to_resume_or_met_a_passing_fault(world):
    arguments = [*STARTS["gke.sh"], "--", *RUN]
    world.run("gke.sh", *arguments, OUTCOME="75", status=75)
    (call,) = world.calls("xpk")
    assert f"--restart-on-exit-codes={PASSING_FAULT_STATUS},75" in call
    assert any(word.startswith("--command=exec python ") for word in call)


@pytest.mark.parametrize(
    ("trainer", "status", "requeues"),
    [("0", 0, []), ("1", 1, []), ("75", 0, [["requeue", "42"]])],
)
def test_slurm_requeues_only_a_run_that_stopped_to_resume(world, trainer, status, requeues):
    world.run("slurm.sh", "1", "2", "--cpus-per-task=3", "--", *RUN, OUTCOME=trainer, status=status)
    assert world.calls("scontrol") == requeues
    assert {"--cpus-per-task=3", "--kill-on-bad-exit=0"} <= set(world.calls("srun")[0])


@pytest.mark.parametrize("how", ["slurm.sh stop", "a signal to the script's group"])
def test_a_stopped_slurm_job_saves_and_is_not_requeued(world, how):
    with world.start("slurm.sh", "1", "2", "--", *RUN, OUTCOME="waits") as job:
        world.trainers(1)
        if how == "slurm.sh stop":
            world.run("slurm.sh", "stop", "42")
        else:
            os.killpg(job.pid, signal.SIGTERM)
        job.communicate(timeout=20)
    assert (world.root / "saved").exists()
    assert not world.calls("scontrol")


@pytest.mark.parametrize(
    ("limit", "notice"),
    [
        ("--time=5", 60), ("--time 05:00", 60), ("-t 0:08:20", 100), ("-t10", 120),
        ("--time=0-00:09", 108), ("--time=1-0 --time-min=5", 60), ("--time=12:00:00", 300),
        ("--time=1-0", 300), ("--time=UNLIMITED", 300), ("--time=0", 300), ("", 300),
    ],
)  # fmt: skip
def test_slurms_notice_leaves_most_of_the_time_for_training(world, limit, notice):
    printed, _ = world.run("slurm.sh", "--print", "1", "1", *limit.split(), "--", *RUN)
    assert f"--signal=TERM@{notice} " in printed


def test_the_workers_get_the_projects_python():
    version = (ROOT / ".python-version").read_text().strip()
    assert f'requires-python = ">={version},' in (ROOT / "pyproject.toml").read_text()
    assert f"FROM python:{version}-" in (ROOT / "launch/Dockerfile").read_text()
    assert f"--python {version} " in (ROOT / "launch/tpu_worker.sh").read_text()
