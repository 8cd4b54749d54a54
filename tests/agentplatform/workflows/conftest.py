from tests.support.prerequisites import wait_until


def wait_for_run_status(client, run_id, *statuses):
    def get_matching_run():
        run = client.get_json(f"runs/{run_id}/")
        return run["status"] in (statuses or ["waiting_approval", "done", "failed"]) and run

    return wait_until(get_matching_run, 60)


def start_workflow(client, name="thank_top_customers", /, **values):
    return wait_for_run_status(client, client.send_json(f"workflows/{name}/run/", values)["id"])


def save_workflow(client, *steps, **fields):
    named_steps = [{"name": f"step{n}"} | step for n, step in enumerate(steps, 1)]
    return client.post("workflows/", json={"title": "Mine", "steps": named_steps} | fields)
