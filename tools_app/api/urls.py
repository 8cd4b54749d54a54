from django.urls import path, re_path

from tools_app.api import files, views

urlpatterns = [
    path("tools/", views.list_tools),
    path("tools/<str:name>/call/", views.call_tool),
    path("calls/<uuid:call_id>/", views.get_call),
    path("calls/<uuid:call_id>/approve/", views.approve_call),
    path("calls/<uuid:call_id>/reject/", views.reject_call),
    path("calls/<uuid:call_id>/strike/", views.exclude_recipients),
    path("calls/<uuid:call_id>/cancel/", views.cancel_call),
    path("calls/<uuid:call_id>/files/<slug:file_id>/", files.download_file),
    path("calls/<uuid:call_id>/files/<slug:file_id>/link/", files.create_file_link),
    path("approvals/", views.list_approvals),
    path("approvals/count/", views.count_approvals),
    re_path(r"^attachments/(?P<name>[\w-]+)/$", files.replace_attachment),
    re_path(r"^results/(?P<result_id>\w+)/$", views.get_result),
]
