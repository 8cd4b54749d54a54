# Functions for .ci/run that install the tests' programs and start their servers.

tools_directory=/tmp/agentplatform-programs

install_debian_packages() {
    local missing=()
    require() { command -v "$1" >/dev/null || missing+=("${@:2}"); }
    require chromium-headless-shell chromium-headless-shell
    ldconfig -p | grep libharfbuzz-subset >/dev/null || missing+=(libpango-1.0-0 libharfbuzz-subset0)
    ldconfig -p | grep libpangoft2 >/dev/null || missing+=(libpangoft2-1.0-0)
    require pg_ctlcluster postgresql
    require mariadbd mariadb-server
    require redis-server redis-server
    require msgfmt gettext
    require git git
    if $is_full; then
        require nginx nginx
        require promtool prometheus
        require glewlwyd dbconfig-no-thanks glewlwyd
    fi
    ((${#missing[@]})) || return 0

    # Debian starts a server as it is installed, unless this file forbids it.
    policy_path=/usr/sbin/policy-rc.d
    if [[ ! -e $policy_path ]]; then
        trap 'rm -f $policy_path' EXIT
        printf '#!/bin/sh\nexit 101\n' >$policy_path
        chmod +x $policy_path
    fi
    # Or it sets up a database for itself. The tests give it their own.
    echo 'glewlwyd glewlwyd/config_type select No configuration' | debconf-set-selections
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_uv() {
    uv --version >/dev/null 2>&1 && return
    python3 -m venv /tmp/agentplatform-uv
    /tmp/agentplatform-uv/bin/pip install -q uv
    export PATH="$PATH:/tmp/agentplatform-uv/bin"
}

install_node() {
    node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null && return
    micromamba create -y -q -p /tmp/agentplatform-node --override-channels -c conda-forge nodejs=26
    export PATH="/tmp/agentplatform-node/bin:$PATH"
}

install_deployment_programs() {
    export PATH="$PATH:$tools_directory/bin"
    if ! command -v minio >/dev/null || ! command -v docker-compose >/dev/null; then
        micromamba create -y -q -p $tools_directory --override-channels -c conda-forge minio-server docker-compose
    fi
}

is_postgres_ready() { pg_isready -q -h 127.0.0.1; }
is_mariadb_ready() { mariadb-admin -h 127.0.0.1 ping >/dev/null 2>&1; }

start_servers() {
    is_postgres_ready || pg_ctlcluster --skip-systemctl-redirect "$(ls /etc/postgresql)" main start
    is_mariadb_ready || start-stop-daemon --start --oknodo --background --exec /usr/sbin/mariadbd
    redis-cli ping >/dev/null 2>&1 || redis-server --daemonize yes --bind 127.0.0.1 --save ""
    for _ in $(seq 60); do is_postgres_ready && is_mariadb_ready && break || sleep 1; done
    export TEST_POSTGRES_URL=${TEST_POSTGRES_URL:-postgresql://postgres@127.0.0.1:5432/postgres}
    export TEST_REDIS_URL=${TEST_REDIS_URL:-redis://127.0.0.1:6379/0}
    export TEST_MYSQL_URL=${TEST_MYSQL_URL:-mysql://root@127.0.0.1:3306/}
}
