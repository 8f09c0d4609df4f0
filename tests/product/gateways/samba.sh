smb() { PASSWD_FILE=ann.pw smbclient //localhost/team -U ann -c "$1"; }
cmp cities.csv mnt/team/cities.csv
test "$(stat -c %U mnt/team/cities.csv)" = ann

head -c 30M /dev/urandom >large
smb 'mkdir films; put large films/new; rename films/new films/large; get films/large copy'
cmp large copy
cmp large mnt/team/films/large

smb 'put app.log cities.csv'
cmp app.log mnt/team/cities.csv
echo 'from another mount' | tee -a app.log >>mnt/team/cities.csv
smb 'get cities.csv copy'
cmp app.log copy

smb 'deltree films'
test "$(ls mnt/team)" = cities.csv
stop_server
