#!/bin/sh
# Makes a deployment's certificates, tokens and database password, in a folder that must be new.
# Each HOST is a further DNS name or IPv4 address for the certificates. It needs `fermata` and OpenSSL 3.
set -eu

fail() {
  echo "$1" >&2
  exit 2
}

[ $# -ge 1 ] || fail "usage: $0 FOLDER [HOST...]"
folder=$1
shift
[ ! -e "$folder" ] || fail "$folder exists. Its secrets may be in use, so it is left alone."
for program in fermata openssl; do
  command -v $program >/dev/null || fail "$program is not on the PATH."
done
names=DNS:localhost,IP:127.0.0.1
for host in "$@"; do
  case $host in
    "" | *[!A-Za-z0-9.*-]*) fail "\"$host\" is neither a DNS name nor an IPv4 address." ;;
    *[!0-9.]*) names=$names,DNS:$host ;;
    *) names=$names,IP:$host ;;
  esac
done

umask 077
mkdir -- "$folder"
cd -- "$folder"
mkdir store runner

certify() {
  said=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@" 2>&1) || fail "$said"
}

certify -days 3650 -subj /CN=fermata-ca -keyout ca.key -out ca.crt \
  -addext keyUsage=critical,keyCertSign
for service in store runner; do
  certify -days 365 -subj /CN=fermata-$service -CA ca.crt -CAkey ca.key \
    -keyout $service/tls.key -out $service/tls.crt \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth \
    -addext "subjectAltName=$names,DNS:fermata-$service,DNS:$service,DNS:$service-1,DNS:$service-2"
done
cp ca.crt runner/

# mint NAME ROLES: a token that both services accept.
mint() {
  minted=$(fermata token "$1" --role "$2" 2>/dev/null) || fail "\`fermata token\` failed."
  echo "$minted" | head -n 1 >"$1.token"
  echo "$minted" | tail -n +2 | tee -a runner/auth.toml >>store/auth.toml
}

unset FERMATA_AUTH FERMATA_TENANT
mint admin admin,operator
# Metrics cover every tenant. Unlike an operator of them all, an admin can delete and cancel nothing.
mint metrics admin
token=$(fermata token runner --role runner --auth store/auth.toml 2>/dev/null)
echo "FERMATA_STORE_TOKEN=$token" >runner.env
password=$(openssl rand -hex 24)
printf 'POSTGRES_PASSWORD=%s\nPGPASSWORD=%s\n' "$password" "$password" >postgres.env

# Containers mount these two as another user. The folder above them keeps everybody else out.
chmod -R a+rX store runner
echo "Wrote $folder. Add your model's key to $folder/runner.env."
