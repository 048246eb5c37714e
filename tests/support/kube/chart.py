"""The Helm chart, as the real helm renders and installs it."""

import json

import yaml

from support.kube.plane import ROOT, find_binary, run

CHART = ROOT / "deploy"


def helm(*arguments, values=None):
    flags = ("--values", "-") if values else ()
    return run(find_binary("helm"), *arguments, *flags, stdin=values and json.dumps(values))


def render(namespace, chart=CHART, **values):
    text = helm("template", "apportion", chart, "--namespace", namespace, values=values)
    return [each for each in yaml.safe_load_all(text) if each]


def apply_chart(plane, namespace, **values):
    """With its namespace, which Helm leaves to the user."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    home = {"apiVersion": "v1", "kind": "Namespace"}
    home["metadata"] = {"name": namespace, "labels": labels}
    objects = yaml.safe_dump_all([home, *render(namespace, **values)])
    plane.kubectl("apply", "--filename", "-", stdin=objects)
