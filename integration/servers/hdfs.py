"""HDFS, as a Hadoop NameNode and one DataNode. `port` is the NameNode's WebHDFS port."""

import getpass
import json
import os
import subprocess
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from . import install
from .process import HOST, Process, Server, free_port, request

NAMENODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
DATANODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"
LOGGING = """\
log4j.rootLogger=WARN,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""


class Hdfs(Server):
    def __init__(self, folder):
        self.port = free_port()
        self.rpc_port = free_port()
        self.user = getpass.getuser()  # Whoever starts the NameNode is its superuser.
        self.conf_dir = folder / "conf"
        self._configure(folder)
        class_path = os.pathsep.join(map(str, [self.conf_dir, *install.hadoop_class_path()]))
        # A small heap and the quick compiler: these JVMs are short-lived and share few cores with the tests.
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"]
        java += [f"-Duser.home={folder}", f"-Djava.io.tmpdir={folder}", "-classpath", class_path]
        with (folder / "format.log").open("wb") as log:
            subprocess.run([*java, NAMENODE, "-format", "-nonInteractive"], stdout=log, stderr=log, check=True)
        namenode = Process([*java, NAMENODE], log=folder / "namenode.log", probe=self._probe)
        datanode = Process([*java, DATANODE], log=folder / "datanode.log", probe=self._probe)
        super().__init__(namenode, datanode)
        self.namenode = Server(namenode)  # To stop and start it while the DataNode stays up.

    def _configure(self, folder):
        # Hadoop's web servers refuse to start without these folders, even empty.
        for application in ("hdfs", "datanode", "static"):
            (self.conf_dir / "webapps" / application).mkdir(parents=True)
        (self.conf_dir / "log4j.properties").write_text(LOGGING)
        core = {"fs.defaultFS": f"hdfs://{HOST}:{self.rpc_port}", "hadoop.tmp.dir": folder / "data"}
        hdfs = {
            "dfs.namenode.http-address": f"{HOST}:{self.port}",
            "dfs.datanode.hostname": HOST,
            "dfs.datanode.address": f"{HOST}:{free_port()}",
            "dfs.datanode.http.address": f"{HOST}:{free_port()}",
            "dfs.datanode.ipc.address": f"{HOST}:{free_port()}",
            "dfs.replication": 1,
            # Small, so that modest tests cross blocks and listing pages.
            "dfs.blocksize": "4m",
            "dfs.ls.limit": 100,
            # Short, so that the cluster is usable soon after a restart.
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.safemode.extension": 0,
            # Closing a file otherwise sleeps 400 ms if its last block has not been reported yet.
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 5,
            "dfs.client.block.write.locateFollowingBlock.retries": 12,
        }
        _write_site(self.conf_dir / "core-site.xml", core)
        _write_site(self.conf_dir / "hdfs-site.xml", hdfs)

    def _probe(self):
        self.put("ready", b"ready")

    def call(self, method, key, operation, *, expect=(200,), **parameters):
        """One WebHDFS request to the NameNode, as the superuser."""
        query = urlencode({"op": operation, "user.name": self.user, **parameters})
        return request(method, f"http://{HOST}:{self.port}/webhdfs/v1/{quote(key)}?{query}", expect=expect)

    def url(self, key, port=None):
        """An hdfs:// URL, which needs HADOOP_CONF_DIR, or a webhdfs:// one when given an HTTP port."""
        return f"webhdfs://{HOST}:{port}/{key}" if port else f"hdfs://{HOST}:{self.rpc_port}/{key}"

    def storage_options(self, port=None):
        return {"user": self.user}

    def environment(self, port=None):
        return {"HADOOP_CONF_DIR": str(self.conf_dir), "HADOOP_USER_NAME": self.user}

    def put(self, key, data):
        location = self.call("PUT", key, "CREATE", overwrite="true", expect=(307,)).headers["Location"]
        request("PUT", location, data, {"Content-Type": "application/octet-stream"}, expect=(201,))

    def get(self, key):
        return request("GET", self.call("GET", key, "OPEN", expect=(307,)).headers["Location"]).body

    def delete(self, key):
        self.call("DELETE", key, "DELETE")

    def keys(self, folder):
        response = self.call("GET", folder, "LISTSTATUS", expect=(200, 404))
        if response.status == 404:
            return []
        keys = []
        for entry in json.loads(response.body)["FileStatuses"]["FileStatus"]:
            key = f"{folder}/{entry['pathSuffix']}"
            keys += self.keys(key) if entry["type"] == "DIRECTORY" else [key]
        return keys


def _write_site(path, settings):
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.ElementTree(root).write(path)
