"""Save an AWS Secret block, which says where a secret is and holds no value, from environment variables.

AWS_SECRET_NAME                 the secret's name or ARN
AWS_REGION, AWS_ENDPOINT_URL    where it is

Each machine signs in with its own profile or role.
"""

from prefect.blocks.core import Block
from prefect_aws import AwsClientParameters, AwsCredentials
from prefect_aws.secrets_manager import AwsSecret

from slotwise.cli.save_block import optional, required, save_block


def build() -> Block:
    place = AwsClientParameters(endpoint_url=optional("AWS_ENDPOINT_URL"))
    credentials = AwsCredentials(region_name=optional("AWS_REGION"), aws_client_parameters=place)
    return AwsSecret(aws_credentials=credentials, secret_name=required("AWS_SECRET_NAME"))


if __name__ == "__main__":
    save_block(build, __doc__)
