"""The configs that the Compose file and the manifests run, with the variables that they are given there."""

import pytest
import yaml

import streamproc
from tests.support.running import ROOT, write_config

DEPLOY = ROOT / "deploy"


def test_config_of_the_compose_file_is_valid():
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["streamproc"]
    sources = {target: source for source, target, *_ in (volume.split(":") for volume in service["volumes"])}
    assert streamproc.validate(DEPLOY / sources["/etc/streamproc/config.yaml"], env=service["environment"]) == []


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_config_of_a_manifest_is_valid(kind):
    text = (DEPLOY / f"kubernetes/{kind.lower()}.yaml").read_text()
    objects = {it["kind"]: it for it in yaml.safe_load_all(text)}
    pod = objects[kind]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [mount] = [it for it in container["volumeMounts"] if it["mountPath"] == "/etc/streamproc"]
    assert {"name": mount["name"], "configMap": {"name": objects["ConfigMap"]["metadata"]["name"]}} in pod["volumes"]
    config = write_config(objects["ConfigMap"]["data"]["config.yaml"])
    assert streamproc.validate(config, env={it["name"]: it["value"] for it in container["env"]}) == []
