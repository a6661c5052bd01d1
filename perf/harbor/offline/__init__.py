"""Stand-ins for the registries and package indexes that real tasks use, for a machine with no internet. As root:

    perf/harbor/offline/install.sh FOLDER
    python -m perf.harbor.offline.packages FOLDER TASKS
    perf/harbor/offline/run.sh FOLDER python -m perf.harbor TASKS sandbox.network_allow=10.77.0.1 \\
        --python FOLDER/harbor/bin/python --work FOLDER/work --user nobody
"""
