#!/usr/bin/env bash
# Makes the placement policy and the image that gcp.yaml names, with the gcloud command. It may run again.
set -euo pipefail
file=${1:-$(dirname "$0")/gcp.yaml}
if grep -q '^[^#]*YOUR-PROJECT' "$file"; then
  echo "Replace YOUR-PROJECT throughout $file, and run this again" >&2
  exit 1
fi
project=$(awk '$1 == "project_id:" { print $2 }' "$file")
region=$(awk '$1 == "region:" { print $2 }' "$file")
image=clawtree-made-by-prepare-gcp-sh
compute=(gcloud --project "$project" compute)

gcloud --project "$project" services enable {compute,iam,cloudresourcemanager}.googleapis.com
"${compute[@]}" resource-policies describe clawtree --region "$region" &> /dev/null ||
  "${compute[@]}" resource-policies create group-placement clawtree --region "$region" --collocation collocated
# The head needs the image, so making it last keeps `ray up` from starting before all is ready.
"${compute[@]}" images describe $image &> /dev/null ||
  "${compute[@]}" images create $image --source-image-project ubuntu-os-accelerator-images \
    --source-image-family ubuntu-accelerator-2404-amd64-with-nvidia-580
