#!/usr/bin/env bash
# qemu.sh ARCH FOLDER ARGUMENTS...: runs pytest as an ordinary user on Debian 12's own kernel and
# Python, under QEMU. ARCH is amd64 or arm64, and FOLDER keeps the machine. LSM sets the kernel's
# security modules, which by default lack Landlock. It needs root, and Debian's mmdebstrap,
# qemu-system and, for the other architecture, g++. mk/machines.mk calls it with Python 3.11.
set -euo pipefail

arch=$1 folder=$(realpath -m "$2") root=$(realpath -m "$2")/root
shift 2
case $arch in
  amd64) cpu=x86_64 machine=(-M q35 -cpu Haswell) console=ttyS0 ;;
  arm64) cpu=aarch64 machine=(-M virt -cpu neoverse-n1) console=ttyAMA0 ;;
esac
site=$root/usr/local/lib/python3.11/dist-packages

# The packages are only unpacked, since their scripts are for another processor.
if [ ! -e "$folder/ready" ]; then
  rm -rf "$root" && mkdir -p "$folder"
  mmdebstrap --quiet --variant=extract --arch="$arch" --include="linux-image-cloud-$arch,base-files,\
bash,busybox,coreutils,dash,gcc,grep,kmod,libc-bin,libc6-dev,libgomp1,libpython3-dev,mount,procps,python3,\
sed,tzdata,util-linux" bookworm "$root"
  printf 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n' > "$root/etc/passwd"
  printf 'root:x:0:\nuser:x:1000:\n' > "$root/etc/group"
  echo '127.0.0.1 localhost' > "$root/etc/hosts"
  ln -s gcc "$root/usr/bin/cc"
  python3 -m uv pip install --quiet --target "$site" --python-platform "$cpu-manylinux_2_28" \
    --only-binary :all: --group machine
  python3 -m compileall -q -j0 -s "$root" -p / "$site" "$root/usr/lib/python3.11" > /dev/null || true
  touch "$folder/ready"
fi

cmake -G Ninja --log-level=WARNING -B "$folder/build" -DCMAKE_BUILD_TYPE=Release -DSKBUILD=ON \
  -DCMAKE_C_COMPILER="$cpu-linux-gnu-gcc" -DCMAKE_CXX_COMPILER="$cpu-linux-gnu-g++" \
  -DPython_EXECUTABLE="$(command -v python3)" -DPython_INCLUDE_DIR="$root/usr/include/python3.11" \
  -DCMAKE_{C,CXX}_FLAGS="-idirafter $root/usr/include" -DCMAKE_STRIP=true > /dev/null
cmake --build "$folder/build" > /dev/null
rm -rf "$site/stepbox" "$root/checkout" && mkdir "$root/checkout"
git ls-files -z | xargs -0 cp --parents -t "$root/checkout"
cp -r "$root/checkout/python/stepbox" "$site"
cp "$folder"/build/{_keeper,_shim.so} "$site/stepbox"
for module in _core _worker; do
  cp "$folder/build/$module".*.so "$site/stepbox/$module.cpython-311-$cpu-linux-gnu.so"
done
python3 -m compileall -q -s "$root" -p / "$site/stepbox"
chown -R 1000:1000 "$root/checkout"

cat > "$root/init" <<END
#!/bin/bash
export PATH=/usr/bin:/bin:/usr/sbin:/sbin HOME=/tmp LANG=C.UTF-8
mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t securityfs none /sys/kernel/security
mount -t devtmpfs none /dev; mkdir -p /dev/shm /dev/pts
mount -t tmpfs none /dev/shm && mount -t devpts none /dev/pts
ln -s /proc/self/fd /dev/fd && ln -s fd/0 /dev/stdin && ln -s fd/1 /dev/stdout && ln -s fd/2 /dev/stderr
ldconfig && depmod && modprobe overlay && busybox ip link set lo up && chmod 1777 /tmp /var/tmp
uname -rm && cat /sys/kernel/security/lsm && echo && cd /checkout
setpriv --reuid 1000 --regid 1000 --clear-groups python3 -m pytest $(printf '%q ' "$@") 2>&1 | cat
echo "pytest's status: \${PIPESTATUS[0]}"
busybox poweroff -f
END
chmod +x "$root/init"
rm -f "$folder/disk" && mkfs.ext4 -q -d "$root" "$folder/disk" 8G

# With icount the guest's clock counts instructions, so a slow or busy host upsets no time limit.
# QEMU 7.2 then cannot start a second processor.
"qemu-system-$cpu" "${machine[@]}" -icount shift=0,sleep=off -m 6G -nic none -no-reboot \
  -display none -serial stdio -drive "file=$folder/disk,format=raw,if=none,id=disk,cache=unsafe" \
  -device nvme,drive=disk,serial=1 -kernel "$root"/boot/vmlinuz-* \
  -append "root=/dev/nvme0n1 rootwait rw init=/init console=$console quiet panic=-1 mitigations=off \
nvme_core.io_timeout=4294967 lsm=${LSM:-yama}" < /dev/null | tee "$folder/log"
grep -q "^pytest's status: 0" "$folder/log"
