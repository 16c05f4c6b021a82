"""`headrace bench`, the executable's built-in loader benchmark, on the views of a built-in recipe."""

import json
import os
import subprocess
import sys

from loader_benchmark import Job

if __name__ == "__main__":
    job = Job(**json.loads(sys.argv[1]))
    executable = f"{os.environ['HEADRACE_BUILD']}/bin/headrace"
    version = subprocess.check_output([executable, "--version"], text=True).strip()
    print(json.dumps({"versions": version}), flush=True)
    command = [executable, "bench", "simclr-imagenet100", f"data.train={job.list_path}", "data.val=null"]
    command += [f"data.threads={job.threads}", "data.cache=false", f"global_batch_size={job.batch_size}"]
    command += ["device=cpu", "--only", "loader", "--json", "--quiet", "--seconds"]
    for line in sys.stdin:
        result = json.loads(subprocess.check_output([*command, str(int(line) / 1000)]))
        print(json.dumps({"rate": result["samples_per_second"]["loader"]}), flush=True)
