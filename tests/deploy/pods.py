"""Runs the pods of rendered manifests as processes, much as Kubernetes would.

Each has its own network namespace, and a root with only the binary, its libraries and the pod's
volumes. It runs as the pod's user, with the rendered arguments and variables.
"""

import base64
import os
import re
import shutil
import ssl
import subprocess
import time
import urllib.request
from pathlib import Path

FOLDER = Path("/run/chart")
DOMAIN = "default.svc.cluster.local"
PATIENCE_SECONDS = 60
# The mounts exist only in the namespace that `ip netns exec` makes.
ENTER = """root=$1 user=$2; shift 2
mount --bind -o ro /usr "$root/usr" && mount --bind -o ro /etc/hosts "$root/etc/hosts" &&
mount --bind -o ro "$BINARY" "$root/bin/maybed" && mount --bind -o ro /proc "$root/proc" &&
exec chroot --userspec "$user" "$root" /bin/maybed "$@"
"""


def run(words):
    subprocess.run(words.split(), check=True)


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def of_kind(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def selects(selector, labels):
    return selector.items() <= labels.items()


class Kubernetes:
    def __init__(self):
        links = subprocess.check_output(["ip", "-oneline", "link"], text=True)
        assert os.getpid() == 1 and "state UP" not in links, (
            "run it through .ci/run helm"
        )
        run("mount -t tmpfs tmpfs /run")
        FOLDER.mkdir()
        (FOLDER / "hosts").touch()
        run(f"mount --bind {FOLDER}/hosts /etc/hosts")
        run("ip link add hub type bridge")
        run("ip address add 10.99.0.254/24 dev hub")
        run("ip link set hub up")
        self.pods, self.secrets, self.services = {}, {}, []
        self.pods_made = 0

    def apply(self, manifests):
        """Starts the pods that are new or have changed, and waits until all are ready."""
        for secret in of_kind(manifests, "Secret"):
            # As the chart's lookup does, which needs a cluster.
            values = {key: base64.b64decode(it) for key, it in secret["data"].items()}
            self.secrets.setdefault(secret["metadata"]["name"], values)
        self.services = of_kind(manifests, "Service")
        for stateful_set in of_kind(manifests, "StatefulSet"):
            spec = stateful_set["spec"]
            for index in range(spec["replicas"]):
                name = f"{stateful_set['metadata']['name']}-{index}"
                if name not in self.pods or self.pods[name].set != spec:
                    self.start(name, spec)
        self.wait_until_ready()

    def start(self, name, spec):
        """A pod keeps its name and its volume, and gets a new address."""
        if name in self.pods:
            self.pods[name].stop()
        self.pods_made += 1
        self.pods[name] = Pod(name, spec, self.pods_made, self.secrets)

    def wait_until_ready(self):
        wait_until("all pods are ready", self.publish)
        for pod in self.pods.values():
            assert pod.passes("startupProbe") and pod.passes("livenessProbe")

    def publish(self):
        """Writes the Services' names. One that has an address of its own gets a ready pod's."""
        ready = [pod for pod in self.pods.values() if pod.passes("readinessProbe")]
        lines = []
        for service in self.services:
            name, spec = service["metadata"]["name"], service["spec"]
            pods = self.pods.values() if spec.get("publishNotReadyAddresses") else ready
            pods = [pod for pod in pods if selects(spec["selector"], pod.labels)]
            for pod in pods:
                assert all(
                    pod.ports[it["targetPort"]] == it["port"] for it in spec["ports"]
                )
                if pod.set["serviceName"] == name and spec.get("clusterIP") == "None":
                    lines.append(f"{pod.ip} {pod.name}.{name}.{DOMAIN}\n")
            lines += [f"{pod.ip} {name}.{DOMAIN}\n" for pod in pods[-1:]]
        if (FOLDER / "hosts").read_text() != "".join(lines):
            (FOLDER / "hosts").write_text("".join(lines))
        return len(ready) == len(self.pods)

    def delete_all(self):
        for pod in self.pods.values():
            pod.stop()
        self.pods = {}


class Pod:
    def __init__(self, name, stateful_set, number, secrets):
        self.name, self.set, self.ip = name, stateful_set, f"10.99.0.{number}"
        self.labels = stateful_set["template"]["metadata"]["labels"]
        self.spec = stateful_set["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.ports = {it["name"]: it["containerPort"] for it in self.container["ports"]}
        self.root = FOLDER / name
        self.make_root(secrets)
        run(f"ip netns add {self.ip}")
        run(f"ip link add port{number} type veth peer name eth0 netns {self.ip}")
        run(f"ip link set port{number} master hub up")
        run(f"ip -netns {self.ip} address add {self.ip}/24 dev eth0")
        run(f"ip -netns {self.ip} link set eth0 up")
        run(f"ip -netns {self.ip} link set lo up")
        self.process = self.spawn(self.container["args"])

    def make_root(self, secrets):
        if not self.root.exists():
            for folder in ["bin", "etc", "proc", "usr"]:
                (self.root / folder).mkdir(parents=True)
            for folder in ["lib", "lib64"]:
                (self.root / folder).symlink_to(f"usr/{folder}")
            for file in ["bin/maybed", "etc/hosts"]:
                (self.root / file).touch()
        group = self.spec["securityContext"]["fsGroup"]
        claims = [it["metadata"]["name"] for it in self.set["volumeClaimTemplates"]]
        sources = {it["name"]: it["secret"] for it in self.spec.get("volumes", [])}
        for mount in self.container["volumeMounts"]:
            folder = self.root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            if mount["name"] in claims:
                (folder / "lost+found").mkdir(0o700, exist_ok=True)
                shutil.chown(folder, group=group)
                folder.chmod(0o2775)
                continue
            source = sources[mount["name"]]
            values = secrets[source["secretName"]]
            all_items = [{"key": key, "path": key} for key in values]
            for item in source.get("items", all_items):
                file = folder / item["path"]
                file.write_bytes(values[item["key"]])
                shutil.chown(file, group=group)
                file.chmod(source["defaultMode"])

    def spawn(self, args, **options):
        variables = {}
        for entry in self.container["env"]:
            if "valueFrom" in entry:
                assert entry["valueFrom"] == {
                    "fieldRef": {"fieldPath": "metadata.name"}
                }
            text = entry.get("value", self.name)
            variables[entry["name"]] = re.sub(
                r"\$\((\w+)\)", lambda it: variables[it[1]], text
            )
        user = "{runAsUser}:{runAsGroup}".format(**self.spec["securityContext"])
        words = [
            "ip",
            "netns",
            "exec",
            self.ip,
            "sh",
            "-c",
            ENTER,
            "sh",
            self.root,
            user,
        ]
        own = {"PATH": os.environ["PATH"], "BINARY": os.environ["MAYBED"]}
        return subprocess.Popen([*words, *args], env=own | variables, **options)

    def exec(self, words):
        process = self.spawn(words.split(), stdout=subprocess.PIPE, text=True)
        output, _ = process.communicate()
        assert process.returncode == 0, words
        return output

    def passes(self, probe):
        assert self.process.poll() is None, f"{self.name} has stopped by itself"
        get = self.container[probe]["httpGet"]
        url = f"{get['scheme']}://{self.ip}:{self.ports[get['port']]}{get['path']}"
        # A kubelet checks no certificate, and uses no proxy.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        handlers = (
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=context),
        )
        try:
            return (
                urllib.request.build_opener(*handlers).open(url, timeout=2).status
                == 200
            )
        except OSError:
            return False

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0
