"""Real Apache Spark, on loopback, started once for this process. The JVM ends when the process does."""

import atexit
import logging
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from tests.support.environment import ROOT, missing

HOME = ROOT / ".tools" / "spark"


@cache
def spark():
    if not (HOME / "installed").exists() or not shutil.which("java"):
        missing("Spark")
    sys.path.append(str(HOME))
    os.environ.update(
        SPARK_HOME=str(HOME / "pyspark"), SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable
    )
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession

    # Spark's loggers would give their JSON format to pytest's handler, which all later tests read.
    PySparkLogger.addHandler = logging.Logger.addHandler
    PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True
    folder = tempfile.mkdtemp(prefix="slotwise-spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.log.level": "OFF",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.scripting.enabled": True,
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": 1,
        "spark.sql.warehouse.dir": folder,
    }
    # On the main thread, PySpark would take over Ctrl-C.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(
            SparkSession.builder.master("local[2]").config(map=settings).getOrCreate
        ).result()
