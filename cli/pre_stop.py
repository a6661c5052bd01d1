"""The preStop hook of clusters/kuberay.yaml: have the run save and stop, and keep this pod until it has.

Kubernetes signals only a container's first process, which is Ray, and ends the hook with the pod's grace period.
Each pod's hook signals the run, so it sends SIGUSR1: a second SIGTERM would end the run before it has saved.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil
from ray.job_submission import JobSubmissionClient

DASHBOARD_PORT = 8265
_GPU_ACTORS = ("ray::Learner", "ray::Engine")


def stop_on_head() -> None:
    """Signal every running driver, and wait until they have ended."""
    drivers = []
    for pid in _driver_pids(_jobs_api("127.0.0.1")):
        with suppress(psutil.NoSuchProcess):
            driver = psutil.Process(pid)
            driver.send_signal(signal.SIGUSR1)
            drivers.append(driver)
    psutil.wait_procs(drivers)


def stop_from_worker() -> None:
    """Stop the run if this pod hosts a learner or an engine. An idle pod goes at once, and leaves the run alone."""
    actors = [process for process in psutil.process_iter(["cmdline"]) if _title(process).startswith(_GPU_ACTORS)]
    if not actors:
        return
    # When the whole cluster is deleted, the head's name may be gone. Its own hook then stops the run.
    with suppress(OSError):
        jobs = _jobs_api(os.environ["FQ_RAY_IP"])
        for pid in _driver_pids(jobs):
            # Jobs run on the head. After `stop_job`, KubeRay would take the run for complete, and not try again.
            jobs.submit_job(entrypoint=f"kill -USR1 {pid}")
    psutil.wait_procs(actors)


def _jobs_api(host: str) -> JobSubmissionClient:
    os.environ["RAY_API_SERVER_ADDRESS"] = f"http://{host}:{DASHBOARD_PORT}"  # An argument would lose to RAY_ADDRESS.
    return JobSubmissionClient()


def _driver_pids(jobs: JobSubmissionClient) -> list[int]:
    """Return the running jobs' drivers. A run that has not yet joined Ray is not listed, and has nothing to save."""
    running = [job for job in jobs.list_jobs() if job.submission_id and not job.status.is_terminal()]
    return [int(job.driver_info.pid) for job in running if job.driver_info]


def _title(process: psutil.Process) -> str:
    return " ".join(process.info["cmdline"] or ())


if __name__ == "__main__":
    {"head": stop_on_head, "worker": stop_from_worker}[sys.argv[1]]()
