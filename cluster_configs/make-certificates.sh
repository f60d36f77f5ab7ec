#!/bin/sh
# Makes a private authority, and one certificate from it for the whole cluster, valid for a year.
# Whoever holds cluster.key can run code on the cluster. The authority's own key is thrown away.
set -eu
folder=${1:-$(dirname "$0")/certificates}
umask 077
mkdir "$folder"
cd "$folder"
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
openssl req -x509 $key -days 365 -subj /CN=dunsup-authority -keyout ca.key -out ca.pem \
    -addext keyUsage=critical,keyCertSign 2>/dev/null
openssl req -x509 $key -days 365 -subj /CN=dunsup -keyout cluster.key -out cluster.pem \
    -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE 2>/dev/null
rm ca.key
echo "Wrote ca.pem, cluster.pem and cluster.key to $folder"
