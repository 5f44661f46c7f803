"""The Helm chart's manifests against Kubernetes's schemas, and its pods against callers."""

import subprocess

import kubernetes_validate
import redis
import yaml
from pods import DOMAIN, FOLDER, Kubernetes, of_kind, run, selects

SERVICE = f"demo-maybed.{DOMAIN}"
NAMES = sorted(f"filter-{number}" for number in range(20))
QUIET = "settings.log_level=error,settings.max_memory=268435456"


def helm(release, values):
    words = [
        "helm",
        "template",
        release,
        "deploy/helm",
        "--set",
        f"image=maybed,{QUIET},{values}",
    ]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def render(values, release="demo"):
    rendered = helm(release, values)
    assert rendered.returncode == 0, rendered.stderr
    manifests = list(yaml.safe_load_all(rendered.stdout))
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.30", strict=True)
    return manifests


def senseless_values_are_refused():
    for values, cause in [
        ("image=", "image"),
        ("groups=-1", "groups"),
        ("replicas=3", "replicas"),
        ("settings.password=in-the-clear", "for the chart to set"),
        ("settings.peers=elsewhere", "for the chart to set"),
        ("allowAnonymous=true,readOnlyPassword=true", "cannot go with"),
        ("tls.ca=true", "needs tls.secret"),
    ]:
        assert cause in helm("demo", values).stderr, values


def each_group_is_spread_and_disrupted_by_itself():
    render(
        "groups=1,antiAffinity=preferred,ipv6=true,existingSecret=s,storage.className=c"
    )
    manifests = render("groups=2")
    templates = [it["spec"]["template"] for it in of_kind(manifests, "StatefulSet")]
    budgets = of_kind(manifests, "PodDisruptionBudget")
    for template, budget in zip(templates, budgets, strict=True):
        rules = template["spec"]["affinity"]["podAntiAffinity"]
        [rule] = rules["requiredDuringSchedulingIgnoredDuringExecution"]
        for selector in [rule["labelSelector"], budget["spec"]["selector"]]:
            wanted = selector["matchLabels"]
            chosen = [
                it for it in templates if selects(wanted, it["metadata"]["labels"])
            ]
            assert chosen == [template]


def issue_certificate():
    new = "openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    names = f"DNS:{SERVICE},DNS:*.demo-maybed-nodes.{DOMAIN}"
    run(f"{new} -subj /CN=authority -keyout {FOLDER}/ca.key -out {FOLDER}/ca.crt")
    run(
        f"{new} -subj /CN=maybed -keyout {FOLDER}/tls.key -out {FOLDER}/tls.crt"
        f" -CA {FOLDER}/ca.crt -CAkey {FOLDER}/ca.key -addext subjectAltName={names}"
        " -addext basicConstraints=CA:FALSE"
    )
    return {
        key: (FOLDER / key).read_bytes() for key in ["ca.crt", "tls.crt", "tls.key"]
    }


def a_node_becomes_a_group_and_then_two(kubernetes):
    def connect(kind, secret="password"):
        password = kubernetes.secrets["demo-maybed"][secret]
        tls = {"ssl": True, "ssl_ca_certs": FOLDER / "ca.crt"}
        return kind(SERVICE, 8673, password=password, decode_responses=True, **tls)

    def expect_all_keys(primaries):
        cluster = connect(redis.RedisCluster, "read_only_password")
        assert len(cluster.get_primaries()) == primaries
        for client in [cluster, connect(redis.Redis)]:
            assert sorted(client.scan_iter()) == NAMES
            assert all(
                client.bf().mexists(name, name, "absent") == [1, 0] for name in NAMES
            )

    kubernetes.secrets["certificate"] = issue_certificate()
    values = "tls.secret=certificate,tls.ca=true,readOnlyPassword=true"
    kubernetes.apply(render(values))
    cluster = connect(redis.RedisCluster)
    assert all(cluster.bf().add(name, name) for name in NAMES)
    expect_all_keys(1)

    kubernetes.apply(render(f"{values},groups=1"))
    expect_all_keys(1)

    kubernetes.apply(render(f"{values},groups=2"))
    kubernetes.pods["demo-maybed-0-0"].exec("shards rebalance")
    for name in ["demo-maybed-1-2", "demo-maybed-1-1", "demo-maybed-1-0"]:
        kubernetes.start(name, kubernetes.pods[name].set)
        kubernetes.wait_until_ready()
    expect_all_keys(2)
    kubernetes.delete_all()


def callers_need_a_password_unless_told_otherwise(kubernetes):
    for release, values, is_open in [
        ("shut", "groups=0", False),
        ("open", "allowAnonymous=true", True),
    ]:
        kubernetes.apply(render(values, release))
        try:
            is_served = redis.Redis(
                f"{release}-maybed.{DOMAIN}", 8673, retry=None
            ).ping()
        except redis.AuthenticationError:
            is_served = False
        assert is_served == is_open
        kubernetes.delete_all()


senseless_values_are_refused()
each_group_is_spread_and_disrupted_by_itself()
kubernetes = Kubernetes()
callers_need_a_password_unless_told_otherwise(kubernetes)
a_node_becomes_a_group_and_then_two(kubernetes)
print("the chart passed")
