await_port 9000
head -c 30M /dev/urandom >holiday.mp4
cat example.py - >client.py <<'END'
import botocore.exceptions, filecmp, os

assert filecmp.cmp("holiday.mp4", "copy.mp4", shallow=False)
assert filecmp.cmp("holiday.mp4", "mnt/buckets/films/2026/holiday.mp4", shallow=False)

s3.put_object(Bucket="films", Key="2026/holiday.mp4", Body=b"replaced")
assert open("mnt/buckets/films/2026/holiday.mp4").read() == "replaced"

for text in ["from another mount", "changed"]:
    with open("mnt/buckets/films/note", "w") as note:
        note.write(text)
    assert s3.get_object(Bucket="films", Key="note")["Body"].read() == text.encode()
listed = [found["Key"] for found in s3.list_objects_v2(Bucket="films")["Contents"]]
assert sorted(listed) == ["2026/holiday.mp4", "note"], listed
s3.delete_object(Bucket="films", Key="note")
assert not os.path.exists("mnt/buckets/films/note")

stranger = boto3.client("s3", endpoint_url=s3.meta.endpoint_url, aws_access_key_id="ann", aws_secret_access_key="wrong")
try:
    stranger.list_buckets()
    raise AssertionError("a wrong secret was let in")
except botocore.exceptions.ClientError as refusal:
    assert "Signature" in str(refusal), refusal
END
AWS_EC2_METADATA_DISABLED=true no_proxy=127.0.0.1 python3 client.py
stop_server
